#!/usr/bin/env bash
# usage: multi30k_descriptions.sh MULTI30K WORK [fairseq-train options]
# Trains the models of multi30k_descriptions.toml from task 1's pairs and task 2's descriptions of the training images.
# The German descriptions are back-translated. The model that learns from those translates the English ones, and learns on.
# Every 58th image is set aside for the gate, with its pair and all its descriptions.
source "$(dirname "$0")/../common.sh"
need 2 "$@"
data=$1/data work=$2 text=$2/text more=("${@:3}")
mkdir -p "$text"

for lang in en de; do
    gzip -dc "$data/task1/raw/val.$lang.gz" | awk NF > "$text/valid.$lang"
    gzip -dc "$data/task1/raw/train.$lang.gz" | awk 'NF && NR % 58' > "$text/real.$lang"
    gzip -dc "$data/task1/raw/train.$lang.gz" | awk 'NF && NR % 58 == 0' > "$text/aside.$lang"
    for number in 1 2 3 4 5; do
        gzip -dc "$data/task2/raw/train.$number.$lang.gz" | awk 'NF && NR % 58'
    done | awk 'FILENAME != "-" { seen[$0]; next } !seen[$0]++' "$text/real.$lang" "$text/aside.$lang" - > "$text/descriptions.$lang"
done

last() { echo "$work/$1/checkpoints/checkpoint_last.pt"; }

# fit NAME CORPUS OPTION...: the quick recipe's Transformer with Muon, and its export.
fit() {
    recipe quick
    train "$work/corpus-$2" "$work/$1" "${OPTIONS[@]}" --translation-ratio 1 --optimizer muon --weight-decay 0.1 \
        --max-tokens-valid 60000 --no-epoch-checkpoints "${@:3}" "${more[@]}"
    emmt export "$(last "$1")" -o "$work/$1/export" --int8 --overwrite
}

# finish NAME START: a few epochs on the real pairs alone, with R-Drop.
finish() {
    fit "$1" real --finetune-from-model "$(last "$2")" --rdrop-alpha 1.5 --dropout 0.2 --lr 0.001 --warmup-updates 50 --max-epoch 4
}

# translate MODEL LANG OUTPUT OPTION...: the descriptions in one language.
translate() {
    [[ -f $3 ]] && return
    emmt translate "$work/$1/export" --format text "${@:4}" < "$text/descriptions.$2" > "$3.part"
    mv "$3.part" "$3"
}

# corpus NAME OPTION...: from text/NAME.
corpus() { emmt prepare "$work/corpus-$1" -s en -t de --train "$text/$1" --valid "$text/valid" --drop-bad-pairs "${@:2}"; }
tokenised=(--tokenizer moses --lowercase)

emmt prepare "$work/corpus-reverse" -s de -t en --train "$text/real" --valid "$text/valid" "${tokenised[@]}" --subwords bpe:8000
fit reverse reverse --max-epoch 10 --validate-interval 10 --save-interval 10
translate reverse de "$text/back-translated.en" --beam 1

# The real pairs count three times, and a tag marks the back-translated sources.
cat "$text"/real.en{,,} <(sed 's/^/BT /' "$text/back-translated.en") > "$text/german.en"
cat "$text"/real.de{,,} "$text/descriptions.de" > "$text/german.de"
corpus german "${tokenised[@]}"
fit german german --dropout 0.1 --max-tokens 3000 --max-epoch 5

corpus real --pretrained "$work/german/export"
finish teacher german
translate teacher en "$text/taught.de"

cat "$text/german.en" "$text/descriptions.en" > "$text/both.en"
cat "$text/german.de" "$text/taught.de" > "$text/both.de"
corpus both --pretrained "$work/german/export"
fit both both --finetune-from-model "$(last teacher)" --dropout 0.1 --max-tokens 3000 --lr 0.003 --warmup-updates 200 --max-epoch 4
finish single both

corpus aside --pretrained "$work/german/export"
recipe paraphrase_gate
fairseq-train "$work/corpus-aside/bin" --user-dir fairseq_emmt "${OPTIONS[@]}" --experts "$(last teacher):$(last both):$(last single)" \
    --lr 0.0002 --max-epoch 12 --save-dir "$work/mixture/checkpoints" --no-epoch-checkpoints --num-workers 0 --log-format simple >&2
