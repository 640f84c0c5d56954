#!/usr/bin/env bash
# usage: paper_rnn.sh CORPUS RUN [fairseq-train options]
# The recurrent settings of Huang et al. (2021). The rate halves after the ninth epoch and each later one.
source "$(dirname "$0")/common.sh"
need 2 "$@"

train "$1" "$2" --arch emmt_lstm \
    --criterion label_smoothed_cross_entropy --label-smoothing 0 --sentence-avg \
    --optimizer adam --clip-norm 5 --batch-size 40 \
    --lr 0.002 --lr-scheduler fixed --force-anneal 10 --lr-shrink 0.5 --patience 10 --max-epoch 40 "${@:3}"
score_test_sets "$1" "$2" --beam 5
