#!/usr/bin/env bash
# usage: quick.sh CORPUS RUN [fairseq-train options]
# The paper's Transformer on a short schedule: 16 epochs of translation, however many reconstruction
# batches come with them. Add --translation-ratio 1 for the text-only baseline.
source "$(dirname "$0")/common.sh"
need 2 "$@"

train "$1" "$2" --arch emmt_transformer --encoder-normalize-before --decoder-normalize-before \
    --dropout 0.15 --attention-dropout 0 --activation-dropout 0 \
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 \
    --optimizer adam --adam-betas '(0.9, 0.98)' --max-tokens 2000 \
    --lr 0.004 --lr-scheduler linear_epochs --warmup-updates 400 --max-epoch 16 "${@:3}"
score_test_sets "$1" "$2" --beam 5
