"""As much of vLLM as its recipe imports."""
