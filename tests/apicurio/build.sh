#!/usr/bin/env bash
# Builds the Apicurio registry in a folder, unless it is there already. The server is target/registry-1-runner.jar.
#
#   tests/apicurio/build.sh FOLDER
set -euo pipefail
source=$(dirname "$0")
folder=$1
cmp -s "$source/pom.xml" "$folder/built-from.xml" && exit
mkdir -p "$folder"
cp -r "$source/pom.xml" "$source/src" "$folder"
(cd "$folder" && mvn -q -B package && cp pom.xml built-from.xml)
