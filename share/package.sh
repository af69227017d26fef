#!/bin/bash
# Builds a relocatable archive: one folder with the binaries, job scripts, samples, man pages, completions and a module file.
# It needs the MPI that is loaded now wherever it is unpacked. $CVS_BINARIES names a build to take as it is.
#
#   share/package.sh FILE.tar.gz
set -euo pipefail
[ $# = 1 ] || { echo "usage: $0 FILE.tar.gz" >&2; exit 2; }
checkout=$(dirname "$(readlink -f "$0")")/..
[ -w "$(dirname "$1")" ] || { echo "cannot write $1; give a path in a directory that you may write to" >&2; exit 2; }
build=${CVS_BINARIES:-${CARGO_TARGET_DIR:-$checkout/target}/release}
[ -n "${CVS_BINARIES-}" ] || cargo build --manifest-path "$checkout/Cargo.toml" --locked --release --bins

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
name=$("$build/cvs" --version | tr ' ' -)
top=$work/$name
mkdir -p "$top"/{bin,modulefiles} "$top"/share/{man/man1,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
# The front door comes first, so that the page of cvs-report replaces that of its subcommand.
for crate in "$checkout"/bins/cvs "$checkout"/bins/cvs-*; do
    program=$(basename "$crate")
    install "$build/$program" "$top/bin"
    CVS_DESCRIBE="man=$top/share/man/man1" "$build/$program"
    CVS_DESCRIBE=bash "$build/$program" >"$top/share/bash-completion/completions/$program"
    CVS_DESCRIBE=zsh "$build/$program" >"$top/share/zsh/site-functions/_$program"
    CVS_DESCRIBE=fish "$build/$program" >"$top/share/fish/vendor_completions.d/$program.fish"
done
cp -R "$checkout"/{input,sbatch,docs,README.md,CHANGELOG.md,LICENSE} "$top"
cp "$checkout"/share/{*.sbatch,node-check.sh,save-evidence.sh} "$top/share"
# The job scripts look here for the front door.
ln -s ../bin/cvs "$top/share/cvs"
cat >"$top/modulefiles/cvs" <<'END'
#%Module
module-whatis "Says whether a GPU cluster is fit for work"
set top [file dirname [file dirname [file normalize $ModulesCurrentModulefile]]]
setenv CVS_HOME $top
prepend-path PATH $top/bin
prepend-path MANPATH $top/share/man
END
tar --create --gzip --file "$1" --directory "$work" --owner=0 --group=0 "$name"
echo "$1"
