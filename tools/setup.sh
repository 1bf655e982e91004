# shellcheck shell=bash
# What the run scripts share. All of it prints to stderr, which leaves stdout to the program.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${TGRAPH_BUILD:-$root/build}
[[ $build == /* ]] || build=$PWD/$build
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tgraph

fail() {
    echo "$0: $*" >&2
    exit 1
}

# Whether what a Debian package provides is here, however it was installed.
have() {
    case $1 in
    gcc) command -v "${CC:-cc}" ;;
    libc6-dev) "${CC:-cc}" -E - <<<'#include <stdio.h>' ;;
    ninja-build) command -v ninja ;;
    binutils) command -v nm ;;
    libjansson-dev) pkg-config --exists jansson ;;
    libxxhash-dev) pkg-config --exists libxxhash ;;
    libpcre2-dev) pkg-config --exists libpcre2-8 ;;
    libutf8proc-dev) pkg-config --exists libutf8proc ;;
    libstb-dev) pkg-config --exists stb ;;
    libsndfile1-dev) pkg-config --exists sndfile ;;
    libdlpack-dev) "${CC:-cc}" -E - <<<'#include <dlpack/dlpack.h>' ;;
    libcmocka-dev) pkg-config --exists cmocka ;;
    libclang-rt-dev) compgen -G "$(clang -print-runtime-dir)/libclang_rt.asan*" ;;
    opencl-c-headers) "${CC:-cc}" -E - <<<'#include <CL/cl.h>' ;;
    ocl-icd-libopencl1) [[ $(/sbin/ldconfig -p) == *libOpenCL.so.1* ]] ;;
    gcc-aarch64-linux-gnu) command -v aarch64-linux-gnu-gcc ;;
    libc6-dev-arm64-cross) aarch64-linux-gnu-gcc -E - <<<'#include <stdio.h>' ;;
    qemu-user) command -v qemu-aarch64 && command -v qemu-x86_64 ;;
    libopenmpi-dev) pkg-config --exists ompi-c ;;
    openmpi-bin) command -v mpirun ;;
    locales) [[ -f /usr/share/i18n/locales/de_DE ]] ;;
    pocl-opencl-icd) [[ -f /etc/OpenCL/vendors/pocl.icd ]] ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    ca-certificates) ! command -v apt-get || [[ -s /etc/ssl/certs/ca-certificates.crt ]] ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

# need PACKAGE...: installs those that are missing, or says which to install.
need() {
    local package missing=()
    for package; do
        have "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null ||
        fail "install your system's equivalents of these Debian packages: ${missing[*]}"
    ((EUID == 0)) || fail "some packages are missing. Run: sudo apt-get install ${missing[*]}"
    echo "Installing ${missing[*]}" >&2
    # A source that cannot be reached may not be the one that has these.
    apt-get update -qq >&2 || true
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" \
        </dev/null >&2 || fail "could not install these packages: ${missing[*]}"
}

# need_to_build [text] [images] [sound] [tests]: the packages for the library and these parts.
need_to_build() {
    local packages=(gcc libc6-dev meson ninja-build pkg-config libjansson-dev libxxhash-dev)
    [[ $* != *text* ]] || packages+=(libpcre2-dev libutf8proc-dev)
    [[ $* != *images* ]] || packages+=(libstb-dev)
    [[ $* != *sound* ]] || packages+=(libsndfile1-dev)
    [[ $* != *tests* ]] || packages+=(libcmocka-dev libdlpack-dev)
    need "${packages[@]}"
}

# configure [text] [images] [sound] [tests]: makes the build folder, with these parts turned on.
configure() {
    need_to_build "$@"
    [[ -f $build/build.ninja ]] || quietly meson setup "$build" "$root"
    local part
    for part; do
        # The folder may have been made before the part's packages were installed.
        if [[ ! -f $build/.with-$part ]]; then
            quietly meson configure "$build" "-D$part=enabled"
            touch "$build/.with-$part"
        fi
    done
}

# configure_strictly COMPILER [OPTION]...
configure_strictly() {
    need_to_build text images sound tests
    need libopenmpi-dev openmpi-bin clang
    [[ -f $build/build.ninja ]] ||
        CC=$1 quietly meson setup "$build" "$root" --werror \
            -D{text,images,sound,dlpack,mpi,metal,tests}=enabled "${@:2}"
}

# Makes the folder of the build under ASan and UBSan, which the fuzzers share.
configure_sanitized() {
    need clang libclang-rt-dev
    configure_strictly clang --optimization=1 -Ddebug=true -Db_lundef=false \
        -Db_sanitize=address,undefined -Dc_args=-fno-sanitize-recover=all -Dfuzz=true
}

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || fail "$* failed:"$'\n'"$output"
}

# compile TARGET...
compile() {
    [[ $(ninja -C "$build" -n "$@" 2>&1) == *"no work to do"* ]] || ninja -C "$build" "$@" >&2
}

# run_tests [ARGUMENT]...: as `meson test`, and then counts the cases.
run_tests() {
    local log status=0
    rm -f "$build"/meson-logs/testlog*.txt
    meson test -C "$build" --print-errorlogs "$@" || status=$?
    # A wrapper adds its name to the log's.
    log=$(compgen -G "$build/meson-logs/testlog*.txt") || fail "no test was run"

    # Meson counts programs, so count their cases. A program can also fail outside any case.
    awk '
        /\[ RUN      \]/ { started++ }
        /\[       OK \]/ { passed++ }
        /\[  SKIPPED \] [0-9]+ test/ { skipped += $4 }
        /\[ FAULTS   \]/ { allocations += $4 }
        /^(Fail|Timeout): +[0-9]+ *$/ { programs += $2 }
        END {
            failed = started - passed - skipped
            if (allocations) print allocations " allocations were made to fail in turn"
            if (skipped) print skipped " skipped"
            printf "%d passed, %d failed\n", passed, (failed > programs ? failed : programs)
        }' "$log"
    return "$status"
}

# Prints a folder that holds Debian's arm64 libraries, unpacked once. The host's packages and
# architectures stay as they are, since apt gets lists of its own.
arm_sysroot() {
    local packages=(libjansson{4,-dev} libxxhash{0,-dev} libcmocka{0,-dev})
    local sysroot=$cache/sysroot-arm64 package
    if [[ ! -f $sysroot/complete ]]; then
        command -v apt-get >/dev/null || fail "the arm64 libraries come from Debian, through apt-get"
        echo "Unpacking ${packages[*]} into $sysroot" >&2
        local state=$sysroot/apt
        local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
            -o "Dir::State::Lists=$state" -o "Dir::Cache=$state" -o Dir::State::Status=/dev/null)
        mkdir -p "$state/partial"
        "${apt[@]}" update >/dev/null 2>&1 || true
        (cd "$state" && quietly "${apt[@]}" download "${packages[@]}") || exit
        for package in "$state"/*.deb; do
            quietly dpkg-deb --extract "$package" "$sysroot"
        done
        rm -r "$state"
        touch "$sysroot/complete"
    fi
    echo "$sysroot"
}

# python_with REQUIREMENTS: prints the path of a Python that has them, made once and then reused.
python_with() {
    if [[ ${TGRAPH_PYTHON:-} ]]; then
        echo "$TGRAPH_PYTHON"
        return
    fi
    need python3 python3-venv ca-certificates
    local venv
    venv=$cache/venv-$({ python3 --version && cat "$1"; } | cksum | cut -d' ' -f1)
    if [[ ! -f $venv/complete ]]; then
        echo "Installing $1 into $venv" >&2
        quietly python3 -m venv --clear "$venv"
        quietly "$venv/bin/python" -m pip install --no-cache-dir --no-compile -r "$1"
        touch "$venv/complete"
    fi
    echo "$venv/bin/python"
}
