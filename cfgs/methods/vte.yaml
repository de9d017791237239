# With its paper's ensemble of prompts.
CLIP:
  PROMPT_MODE: ensemble
