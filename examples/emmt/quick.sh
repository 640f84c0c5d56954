#!/usr/bin/env bash
# usage: quick.sh CORPUS RUN [fairseq-train options]
# The paper's Transformer on a short schedule: 16 epochs of translation, however many reconstruction
# batches come with them. Add --translation-ratio 1 for the text-only baseline.
source "$(dirname "$0")/../common.sh"
need 2 "$@"

train_and_score quick "$@"
