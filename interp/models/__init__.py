"""The networks: the lab transformer, DeepSeek, and a pretrained model with gates added."""
