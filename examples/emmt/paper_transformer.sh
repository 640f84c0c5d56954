#!/usr/bin/env bash
# usage: paper_transformer.sh CORPUS RUN [fairseq-train options]
# The Transformer settings of Huang et al. (2021): 80,000 updates, counting both tasks.
source "$(dirname "$0")/../common.sh"
need 2 "$@"

train_and_score paper_transformer "$@"
