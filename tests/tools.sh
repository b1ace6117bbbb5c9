# shellcheck shell=bash
# Installs the tools that the tests and the checks need. tests/run.sh and .ci/run source this file, name each tool
# with one of the `need_*` functions, and then call `install_missing`.
#
# Whatever does not come from apt is kept in the user's cache, beside Kafka's jars, so that all checkouts share it.
# The tests look there too (`tool` in tests/suite/support/mod.rs), so plain `cargo test` finds it afterwards.

tools=${XDG_CACHE_HOME:-$HOME/.cache}/pinlane/tools
export PATH=$tools/python/bin:$tools/usr/bin:$PATH

missing=()
to_install=()
to_unpack=()
python_packages=()
node_packages=()
maven_artifacts=()

has() { command -v "$1" >/dev/null; }

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# need_program PROGRAM PACKAGE: installs the Debian package, unless the program is on the PATH.
need_program() {
    if ! has "$1"; then
        missing+=("$1 (Debian package: $2)")
        to_install+=("$2")
    fi
}

# need_unpacked PROGRAM PACKAGE...: as need_program, for a package whose installation would start a server. The first
# of the packages that apt knows is unpacked into the cache, without the packages that it depends on.
need_unpacked() {
    if ! has "$1"; then
        missing+=("$1 (Debian package: $2)")
        to_unpack+=("${*:2}")
    fi
}

# need_unpacked_file FILE PACKAGE...: unpacks all of the packages into the cache, unless FILE is there already. This is
# for a server that comes with libraries of its own.
need_unpacked_file() {
    if [[ ! -e $tools/$1 ]]; then
        missing+=("$1 (Debian packages: ${*:2})")
        to_unpack+=("${@:2}")
    fi
}

# need_node NAME VERSION: installs a package from npm into the cache's node_modules.
need_node() {
    need_program node nodejs
    need_program npm npm
    [[ -d $tools/node_modules/$1 ]] || node_packages+=("$1@$2")
}

# need_maven GROUP:ARTIFACT:VERSION: copies the jar and those that it depends on into the cache's maven/ARTIFACT.
need_maven() {
    maven_artifacts+=("$1")
}

# need_python REQUIREMENT...: installs packages from PyPI into a virtual environment, whose `python3` is then the
# first on the PATH.
need_python() {
    if ! python3 -c 'import ensurepip' 2>/dev/null; then
        missing+=("Python's venv module (Debian package: python3-venv)")
        to_install+=(python3-venv)
    fi
    python_packages+=("$@")
}

install_missing() {
    has cargo || fail 'Rust is missing. Install it from https://rustup.rs, and run this again.'
    if ((${#missing[@]})); then
        install_debian_packages
    fi
    if ((${#python_packages[@]})); then
        [[ -x $tools/python/bin/pip ]] || python3 -m venv --clear "$tools/python"
        "$tools/python/bin/pip" install --quiet --disable-pip-version-check "${python_packages[@]}"
    fi
    if ((${#node_packages[@]})); then
        npm install --silent --ignore-scripts --prefix "$tools" "${node_packages[@]}"
    fi
    local artifact
    for artifact in "${maven_artifacts[@]}"; do
        fetch_with_maven "$artifact"
    done
    # The shell remembers where it found a program, and the cache may now hold a better one.
    hash -r
}

fetch_with_maven() {
    local group artifact version
    IFS=: read -r group artifact version <<<"$1"
    local folder=$tools/maven/$artifact
    [[ -e $folder/complete-$version ]] && return
    rm -rf "$folder"
    mkdir -p "$folder"
    cat >"$folder/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>pinlane</groupId><artifactId>tool</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version></dependency>
  </dependencies>
</project>
POM
    (cd "$folder" && mvn -q -B dependency:copy-dependencies -DoutputDirectory=.)
    touch "$folder/complete-$version"
}

install_debian_packages() {
    has apt-get || ask_user_to_install 'This system has no apt-get.'
    ((EUID == 0)) || has sudo || ask_user_to_install 'Installing needs root, and this system has no sudo.'
    printf 'Installing %s\n' "${missing[@]}"
    apt_as_root update || ask_user_to_install 'apt-get update failed.'
    if ((${#to_install[@]})); then
        apt_as_root install --no-install-recommends "${to_install[@]}" || ask_user_to_install 'apt-get install failed.'
    fi
    if ((${#to_unpack[@]})); then
        local choices
        for choices in "${to_unpack[@]}"; do
            unpack_first_of "$choices" || ask_user_to_install "apt-get could download none of: $choices."
        done
    fi
}

ask_user_to_install() {
    fail "$1 Install these programs, put them on the PATH, and run this again:" "${missing[@]/#/  }"
}

apt_as_root() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@")
    if ((EUID == 0)); then
        "${command[@]}"
    else
        sudo "${command[@]}"
    fi
}

unpack_first_of() {
    local package downloads=$tools/downloads
    mkdir -p "$downloads"
    for package in $1; do
        if (cd "$downloads" && apt-get download -qq "$package" 2>/dev/null); then
            dpkg-deb --extract "$downloads/$package"_*.deb "$tools" && rm -r "$downloads"
            return
        fi
    done
    return 1
}
