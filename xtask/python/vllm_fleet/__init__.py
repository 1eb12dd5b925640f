"""Pods that run vLLM's scheduler without a model, and the workloads that are played to them."""

import logging
import os

# vLLM reads these when it is imported.
os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", HF_HUB_OFFLINE="1", VLLM_HOST_IP="127.0.0.1", OMP_NUM_THREADS="1")
# Its warnings are about kernels, and none runs here.
logging.getLogger("vllm").setLevel(logging.ERROR)
