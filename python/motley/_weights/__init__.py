"""Where a model's weights come from and go to, a part at a time, so that no worker needs the whole model."""
