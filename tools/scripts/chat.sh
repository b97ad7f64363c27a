#!/usr/bin/env bash
# Serves a trained mixture of experts in less RAM than its size, and asks it one question.
set -euo pipefail

build=$1
name=ibm-granite/granite-3.1-1b-a400m-instruct
model=$build/granite.gguf
port=${PORT:-8080}

if [[ ! -f $model ]]; then
  echo "Downloading $name (2.7 GB), and converting it with llama.cpp's own script."
  host=$(sed -n 's/^llama.cpp_SOURCE_DIR:STATIC=//p' "$(dirname "$(realpath "$build/llama-server")")/../CMakeCache.txt")
  folder=$(python -c "import huggingface_hub; print(huggingface_hub.snapshot_download('$name'))")
  python "$host/convert_hf_to_gguf.py" "$folder" --outtype q8_0 --outfile "$model.partial" 2>"$build/convert.log" ||
    { tail "$build/convert.log" >&2; exit 1; }
  mv "$model.partial" "$model"
fi

"$build/tierline" serve "$model" --ram 1G --vram 0 --ctx 2048 --port "$port" -- --log-verbosity 1 &
server=$!
trap 'kill $server' EXIT
ask() { curl --silent --fail --noproxy '*' "http://127.0.0.1:$port/$1" "${@:2}"; }
until ask health >/dev/null; do
  kill -0 $server
  sleep 0.2
done
question=${QUESTION:-In two sentences, what is a cache?}
printf '\n> %s\n\n' "$question"
jq -n --arg question "$question" '{messages: [{role: "user", content: $question}], max_tokens: 200, temperature: 0}' |
  ask v1/chat/completions --data-binary @- | jq -r '.choices[0].message.content'
