"""The paper's idealised model."""
