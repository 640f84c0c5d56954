# Sourced by every recipe. Rerunning a recipe skips finished steps and resumes an interrupted one.
set -euo pipefail

EXAMPLES=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
command -v emmt > /dev/null || PATH=$EXAMPLES/../.venv/bin:$PATH

# need COUNT "$@": with fewer arguments, print the recipe's opening comment and stop.
need() {
    if (($# <= $1)); then
        sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
        exit 2
    fi
}

# manifest CORPUS KEY...: a value from the corpus's manifest, or the keys of a table there.
manifest() {
    python3 -c '
import functools, json, sys
value = functools.reduce(dict.get, sys.argv[2:], json.load(open(sys.argv[1] + "/manifest.json", "rb")))
print(*value) if isinstance(value, dict) else print(value)' "$@"
}

# recipe NAME [--decode]: sets OPTIONS to a named recipe's options for training, or for decoding.
recipe() {
    local quoted
    quoted=$(emmt list --recipe "$@")
    eval "OPTIONS=($quoted)"
}

# train CORPUS RUN OPTION...: EMMT, keeping the checkpoint with the best validation BLEU.
train() {
    local OPTIONS
    recipe base
    mkdir -p "$2"
    fairseq-train "$1/bin" --user-dir fairseq_emmt "${OPTIONS[@]}" --save-dir "$2/checkpoints" --keep-last-epochs 10 \
        --tensorboard-logdir "$2/tensorboard" --num-workers 0 --log-format simple "${@:3}" | tee -a "$2/train.log" >&2
}

# decode CORPUS RUN SPLIT LANG OUTPUT OPTION...: the best checkpoint's output for a split, in words.
decode() {
    local OPTIONS
    recipe base --decode
    fairseq-generate "$1/bin" --user-dir fairseq_emmt --path "$2/checkpoints/checkpoint_best.pt" \
        --gen-subset "$3" --post-process "$(manifest "$1" languages "$4" subwords)" \
        --batch-size 64 --num-workers 0 "${OPTIONS[@]}" "${@:6}" > "$5"
}

# score_test_sets CORPUS RUN OPTION...: translate and score every test set, or else the validation set.
score_test_sets() {
    local target split tests=()
    target=$(manifest "$1" target_lang)
    for split in $(manifest "$1" splits); do
        [[ $split == train || $split == valid || $split == untranslated ]] || tests+=("$split")
    done
    mkdir -p "$2/hyp"
    for split in "${tests[@]:-valid}"; do
        decode "$1" "$2" "$split" "$target" "$2/generate-$split.log" "${@:3}"
        echo "$2: $split"
        emmt score "$2/generate-$split.log" --ref "$1/text/$split.$target" --save "$2/hyp/$split.txt"
    done
}

# train_and_score NAME CORPUS RUN OPTION...: a named recipe, from training to scores.
train_and_score() {
    local OPTIONS
    recipe "$1"
    train "$2" "$3" "${OPTIONS[@]}" "${@:4}"
    recipe "$1" --decode
    score_test_sets "$2" "$3" "${OPTIONS[@]}"
}
