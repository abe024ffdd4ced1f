#!/usr/bin/env bash
# Create or repair a virtual environment on the Python in .python-version, and install the checkout into it.
# Usage: prepare_venv.sh VENV_DIRECTORY EXTRAS.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$1
extras=$2
python_version=$(<.python-version)
uv_venv=$PWD/.venv-uv
# An environment's scripts embed absolute paths, so it does not survive a move or a copy.
stamp_file=$venv/.edgernn-stamp
expected_stamp="$PWD $venv"

exit_with_error() {
    echo "error: $*" >&2
    exit 1
}

# Print the path of uv, which is installed into $uv_venv if PATH has none.
locate_uv() {
    local candidate python
    for candidate in uv "$uv_venv/bin/uv"; do
        if "$candidate" --version >/dev/null 2>&1; then echo "$candidate" && return; fi
    done
    for python in python3 "python$python_version"; do
        # Outside the checkout, because pyenv's shims fail here if the version in .python-version is not installed.
        if (cd / && "$python" -m venv --clear "$uv_venv") >/dev/null 2>&1; then
            "$uv_venv/bin/pip" install -q --disable-pip-version-check --only-binary :all: -c constraints.txt uv >&2 &&
                echo "$uv_venv/bin/uv"
            return
        fi
    done
    return 1
}

# Succeed if $venv has the expected Python, has not been moved, and has every file that its packages list.
is_reusable() {
    [[ -f $venv/pyvenv.cfg && $("$venv/bin/python" --version 2>/dev/null) == "Python $python_version."* ]] &&
        [[ ! -e $stamp_file || $(<"$stamp_file") == "$expected_stamp" ]] &&
        "$venv/bin/python" -I scripts/check_installed_files.py 2>/dev/null
}

if [[ $venv != .venv* || $venv == */* ]] && [[ ! -f $venv/pyvenv.cfg && -n $(ls -A "$venv" 2>/dev/null) ]]; then
    exit_with_error "$venv is neither empty nor a virtual environment; set VENV to another directory."
fi
uv=$(locate_uv) ||
    exit_with_error "uv is not on PATH, and pip could not install it. Install uv (https://docs.astral.sh/uv/)," \
        "or Python 3 with its venv module (python3-venv on Debian), and run make again."

if ! is_reusable; then
    echo "Installing edgernn[$extras] into a new $venv, on Python $python_version"
    [[ -f $venv/pyvenv.cfg ]] || rm -rf "$venv"
    # --clear deletes the old environment only after the interpreter is found.
    "$uv" venv --quiet --seed --clear --no-project --python "$python_version" "$venv" ||
        exit_with_error "could not create $venv on Python $python_version, which TensorFlow and onnxruntime need." \
            "Install it from python.org or your package manager, put python$python_version on PATH, and run make again."
fi
echo "$expected_stamp" >"$stamp_file"
# The two onnxruntime wheels overwrite each other, so keep the GPU wheel if the user has switched to it.
if compgen -G "$venv/lib/*/site-packages/onnxruntime_gpu-*.dist-info" >/dev/null; then extras=${extras/cpu/gpu}; fi

"$uv" pip install --quiet --python "$venv" --only-binary :all: -c constraints.txt -e ".[$extras]" ||
    exit_with_error "could not install edgernn[$extras] from binary wheels for $(uname -sm); uv's message is above." \
        "To use a package mirror, set UV_DEFAULT_INDEX."
