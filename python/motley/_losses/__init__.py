"""Makes a batch that is cut into passes give the loss and gradient that it would give whole, or finds that it cannot.

`terms` reads a pass's loss as a sum of means, and `weighing` joins the passes' means into the batch's. `check` tries
that on a few samples, whole and in parts, whenever `doubts` calls for it.

`logits` and `tiles` compute a language model's cross-entropy without holding all its logits, which are `deferred`.
"""
