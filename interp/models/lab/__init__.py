"""Lab models: small Qwen3-style transformers with chunked KV-cache compression."""
