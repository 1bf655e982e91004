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
    gcc-mingw-w64-x86-64-win32) command -v x86_64-w64-mingw32-gcc ;;
    wine64 | wine64-preloader) [[ -x /usr/lib/wine/$1 ]] ;;
    xz-utils) command -v xz ;;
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

# fetch_sources FOLDER PACKAGE...: unpacks the upstream archives of Debian's source packages there.
fetch_sources() {
    local state=$1/apt archive
    mkdir -p "$state/partial"
    # shellcheck disable=SC2016
    apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' \
        'Identifier: Packages' 'Component: main' | sort -u >"$1/sources.list"
    local apt=(apt-get -qq -o "Dir::State::Lists=$state" -o "Dir::Cache=$state"
        -o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=/dev/null)
    "${apt[@]}" update >/dev/null 2>&1 || true
    (cd "$state" && quietly "${apt[@]}" source --download-only "${@:2}") || exit
    for archive in "$state"/*.orig.tar.?z; do
        quietly tar -xf "$archive" -C "$1"
    done
}

# install_for_windows PREFIX SOURCE [OPTION]...: builds and installs a CMake project.
install_for_windows() {
    quietly cmake -S "$2" -B "$2/out" -G Ninja -DCMAKE_SYSTEM_NAME=Windows \
        -DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc -DCMAKE_C_FLAGS='-O1 -D__USE_MINGW_ANSI_STDIO' \
        -DCMAKE_BUILD_TYPE=None -DCMAKE_INSTALL_PREFIX="$1" -DBUILD_SHARED_LIBS=OFF "${@:3}"
    quietly cmake --build "$2/out" --target install
}

# Prints a folder that holds the libraries for Windows, built once from Debian's sources.
windows_prefix() {
    local prefix=$cache/prefix-windows
    if [[ ! -f $prefix/complete ]]; then
        command -v apt-get >/dev/null || fail "the libraries' sources come from Debian, through apt-get"
        need cmake xz-utils
        echo "Building jansson, xxHash, cmocka, PCRE2 and utf8proc into $prefix" >&2
        local sources=$prefix/sources
        rm -rf "$prefix"
        fetch_sources "$sources" jansson xxhash cmocka pcre2 utf8proc
        install_for_windows "$prefix" "$sources"/jansson-* -DJANSSON_WITHOUT_TESTS=ON \
            -DJANSSON_{EXAMPLES,BUILD_DOCS}=OFF
        install_for_windows "$prefix" "$sources"/xxHash-*/cmake_unofficial -DXXHASH_BUILD_XXHSUM=OFF
        install_for_windows "$prefix" "$sources"/cmocka-* -DWITH_EXAMPLES=OFF
        install_for_windows "$prefix" "$sources"/pcre2-* -DPCRE2_BUILD_{TESTS,PCRE2GREP}=OFF \
            -DPCRE2_SUPPORT_JIT=ON
        install_for_windows "$prefix" "$sources"/utf8proc-*
        rm -r "$sources"
        touch "$prefix/complete"
    fi
    echo "$prefix"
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
