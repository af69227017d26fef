# shellcheck shell=bash
# Sourced by share/quickstart.sh and tests/run: installs what a build needs and this machine lacks.

# install_packages PACKAGE...: those of Debian's or Ubuntu's packages that are not yet installed.
install_packages() {
    local package missing=() as_root=()
    for package in "$@"; do
        dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    if ! command -v apt-get >/dev/null || ! "${as_root[@]}" true; then
        echo "Cannot install ${missing[*]}. docs/install.md says how to build without root or apt." >&2
        return 2
    fi
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_rust() {
    PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    command -v cargo >/dev/null && return
    install_packages ca-certificates curl
    curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path --profile minimal --component clippy,rustfmt
}

# What is there already, such as a site's MPI module, is left to be used.
install_build_tools() {
    local packages=()
    command -v cc >/dev/null || packages+=(build-essential)
    command -v mpicc >/dev/null || packages+=(libopenmpi-dev pkg-config)
    command -v mpirun >/dev/null || packages+=(openmpi-bin)
    [ -n "${LIBCLANG_PATH-}" ] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null || packages+=(libclang-dev)
    install_packages "${packages[@]}"
    install_rust
}
