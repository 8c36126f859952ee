"""The common kinds of Hugging Face model and head, tiny and without dropout, and scripts that train them."""

import os
import random
from dataclasses import dataclass, field
from functools import partial

import datasets
import torch
import transformers as hf
from noisy import in_check
from torch.nn.utils.rnn import pad_sequence

from motley.huggingface import MotleyCallback

SAMPLES, WORDS = 21, 32
ENCODER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
DECODER = ENCODER | {"vocab_size": WORDS, "num_key_value_heads": 2, "pad_token_id": 0}
PAIR = {"vocab_size": WORDS, "d_model": 16, "decoder_start_token_id": 1, "pad_token_id": 0}
BART = PAIR | {"dropout": 0, "bos_token_id": 1, "eos_token_id": 2}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}


def words(draw):
    ids = torch.tensor([draw.randint(3, WORDS - 1) for _ in range(draw.randint(3, 12))])
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def answer(draw, classes=WORDS):
    row = words(draw)
    labels = row["input_ids"] % classes
    labels[: draw.randrange(len(labels))] = -100
    return row | {"labels": labels}


def translation(draw):
    return words(draw) | {"labels": words(draw)["input_ids"]}


def with_class(make, name="labels"):
    return lambda draw: make(draw) | {name: torch.tensor(draw.randrange(2))}


def span(draw):
    return words(draw) | {"start_positions": torch.tensor(draw.randrange(2)), "end_positions": torch.tensor(2)}


def choices(draw):
    return {"input_ids": torch.tensor([[draw.randint(3, WORDS - 1) for _ in range(4)] for _ in range(2)])}


def picture(_draw):
    return {"pixel_values": torch.randn(3, 8, 8)}


def regions(draw):
    labels = torch.randint(2, (8, 8))
    labels[: draw.randrange(8)] = 255
    return picture(draw) | {"labels": labels}


def speech(draw):
    return {"input_features": torch.randn(4, 8), "labels": words(draw)["input_ids"]}


def pad(rows):
    batch = {}
    for name in rows[0]:
        values = [torch.as_tensor(row[name]) for row in rows]
        batch[name] = pad_sequence(values, True, -100 * (name == "labels")) if values[0].ndim else torch.stack(values)
    return batch


def mask_at_random(rows):
    """Only a check draws, so that the masks are the same at any size. Under its first quantile, none is masked."""
    batch = pad(rows)
    hidden = torch.rand(batch["labels"].shape) < 0.15 if in_check() else batch["labels"] > 0
    return batch | {"labels": batch["labels"].masked_fill(~hidden, -100)}


def model(kind, **config):
    return lambda: kind(kind.config_class(**config))


def bert(kind, **config):
    return model(kind, vocab_size=WORDS, **ENCODER, **NO_DROPOUT, **config)


class WeightedTrainer(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels, outputs = inputs.pop("labels"), model(**inputs)
        loss = torch.nn.functional.cross_entropy(outputs.logits, labels, torch.tensor([1.0, 9.0]))
        return (loss, outputs) if return_outputs else loss


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        rows = self.rows[worker.id :: worker.num_workers] if worker else self.rows
        return iter(random.sample(rows, len(rows)))


class InOrder(Stream):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        return iter(self.rows[worker.id :: worker.num_workers])


def streamed(rows):
    lists = [{name: value.tolist() for name, value in row.items()} for row in rows]
    return datasets.Dataset.from_list(lists).to_iterable_dataset(num_shards=3).shuffle(seed=0, buffer_size=4)


class Counting(hf.TrainerCallback):
    """Its state is in plain attributes, and it asks to stop the job at a step."""

    def __init__(self, stop_at):
        self.stop_at, self.evaluations, self.epochs = stop_at, [], 0

    def on_evaluate(self, args, state, control, **_):
        self.evaluations.append(state.global_step)

    def on_epoch_end(self, args, state, control, **_):
        self.epochs += 1

    def on_step_begin(self, args, state, control, **_):
        if state.global_step + 1 == self.stop_at and state.is_world_process_zero:
            with open(os.environ["MOTLEY_MAILBOX"], "a") as mailbox:  # noqa: PTH123
                mailbox.write('{"order": "stop"}\n')


@dataclass
class Script:
    make: object
    row: object
    settings: dict = field(default_factory=dict)
    data: object = list
    trainer: object = hf.Trainer
    collate: object = pad

    def train(self, folder, stop_at=None):
        """Return the weights, and all that the script is told."""
        hf.set_seed(0)
        draw, made = random.Random(0), self.make()
        rows = [self.row(draw) for _ in range(SAMPLES)]
        # Unlike Adam, SGD shows a wrong scale. The third step ends an epoch, with a short batch.
        settings = {"per_device_train_batch_size": 8, "max_steps": 4, "optim": "sgd", "learning_rate": 0.1}
        settings |= {"max_grad_norm": 0, "logging_steps": 3, "save_strategy": "no", "per_device_eval_batch_size": 4}
        settings |= {"disable_tqdm": True, "report_to": "none", "dataloader_pin_memory": False} | self.settings
        counting = Counting(stop_at)
        stopping = [hf.EarlyStoppingCallback(3, 10.0)] if "metric_for_best_model" in settings else []
        trainer = self.trainer(
            made,
            hf.Seq2SeqTrainingArguments(str(folder), **settings),
            data_collator=self.collate,
            train_dataset=self.data(rows),
            eval_dataset=rows[:9],
            callbacks=[counting, *stopping],
        )
        trainer.add_callback(MotleyCallback(trainer))
        result = trainer.train()
        told = {"steps": result.global_step, "train_loss": result.training_loss, "epoch": trainer.state.epoch}
        told |= {f"loss at {entry['step']}": entry["loss"] for entry in trainer.state.log_history if "loss" in entry}
        told |= {"eval_loss": trainer.evaluate().get("eval_loss", 0), "epochs": counting.epochs}
        return made.state_dict(), told | {"evaluations": sum(counting.evaluations)}


llama = model(hf.LlamaForCausalLM, **DECODER)
t5 = model(hf.T5ForConditionalGeneration, d_kv=8, d_ff=16, num_layers=1, num_heads=2, dropout_rate=0.0, **PAIR)
vision = ENCODER | {"image_size": 8, "patch_size": 4}
segformer = {"num_encoder_blocks": 1, "depths": [1], "hidden_sizes": [8], "decoder_hidden_size": 8}
segformer |= {"sr_ratios": [1], "drop_path_rate": 0.0, "classifier_dropout_prob": 0.0}
ACCUMULATED = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4}
ODD = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 3}

HEADS = {
    "causal": Script(llama, answer),
    "causal, accumulated": Script(llama, answer, ACCUMULATED),
    "causal, smoothed": Script(llama, answer, {"label_smoothing_factor": 0.1}),
    "t5": Script(t5, translation, trainer=hf.Seq2SeqTrainer),
    "t5, accumulated": Script(t5, translation, ODD),
    "bart": Script(model(hf.BartForConditionalGeneration, **BART), translation),
    "whisper": Script(
        model(hf.WhisperForConditionalGeneration, num_mel_bins=4, max_source_positions=4, **BART), speech
    ),
    "masked words": Script(bert(hf.BertForMaskedLM), answer),
    "words masked at random": Script(bert(hf.BertForMaskedLM), answer, collate=mask_at_random),
    "two heads": Script(bert(hf.BertForPreTraining), with_class(answer, "next_sentence_label")),
    "tokens": Script(bert(hf.BertForTokenClassification), partial(answer, classes=2), ODD),
    "sequences": Script(bert(hf.BertForSequenceClassification), with_class(words)),
    "decoder's sequences": Script(model(hf.LlamaForSequenceClassification, **DECODER), with_class(words)),
    "class weights": Script(bert(hf.BertForSequenceClassification), with_class(words), trainer=WeightedTrainer),
    "spans": Script(
        bert(hf.BertForQuestionAnswering),
        lambda draw: span(draw) | {"input_ids": torch.randint(9, (5,)), "attention_mask": torch.ones(5)},
    ),
    "choices": Script(bert(hf.BertForMultipleChoice), with_class(choices)),
    "vit": Script(model(hf.ViTForImageClassification, **vision), with_class(picture)),
    "resnet": Script(
        model(hf.ResNetForImageClassification, embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic"),
        with_class(picture),
        {"gradient_accumulation_steps": 2},
    ),
    "segments": Script(model(hf.SegformerForSemanticSegmentation, **segformer), regions),
}
EVALUATED = {"max_steps": 20, "eval_strategy": "steps", "eval_steps": 1, "eval_on_start": True}
STREAMED = {"max_steps": 8, "eval_strategy": "epoch"}
# Each is paused after the step given.
PAUSED = {
    "epochs": (Script(llama, answer, {"max_steps": -1, "num_train_epochs": 2, "eval_strategy": "epoch"}), 3),
    "early stopping": (Script(llama, answer, EVALUATED | {"metric_for_best_model": "loss"}), 1),
    "stream, in its second pass": (Script(llama, answer, STREAMED | ACCUMULATED, Stream), 4),
    "stream, at its end": (
        Script(llama, answer, STREAMED | {"accelerator_config": {"dispatch_batches": False}}, Stream),
        3,
    ),
    "stream, with loader processes": (
        Script(
            llama,
            answer,
            STREAMED | {"dataloader_num_workers": 2, "dataloader_multiprocessing_context": "fork"},
            InOrder,
        ),
        1,
    ),
    "streamed set": (Script(llama, answer, STREAMED, streamed), 5),
}
clip = model(
    hf.CLIPModel,
    text_config=ENCODER | {"vocab_size": WORDS, "bos_token_id": 1, "eos_token_id": 2},
    vision_config=vision,
    projection_dim=8,
)
experts = model(hf.MixtralForCausalLM, num_local_experts=4, output_router_logits=True, **DECODER)


class ContrastiveTrainer(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return model(**inputs, return_loss=True).loss


WHOLE = {
    "clip": Script(
        clip,
        lambda draw: words(draw) | picture(draw),
        ACCUMULATED | ODD | {"gradient_accumulation_steps": 2},
        trainer=ContrastiveTrainer,
    ),
    "experts": Script(experts, answer, {"gradient_accumulation_steps": 2}),
}
