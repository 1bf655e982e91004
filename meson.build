project('libtgraph', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2', 'default_library=both'])

cc = meson.get_compiler('c')

# Results must not depend on where the compiler chooses to fuse a multiply with an add.
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DTGI_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-ffp-contract=off', '-fno-math-errno', '-Wshadow', '-Wvla', '-Wstrict-prototypes',
    '-Wmissing-prototypes', '-Wno-missing-field-initializers'),
  language: 'c')

# Edges alone are counted: the rest would slow the tests that share the build.
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link',
    '-fno-sanitize-coverage=trace-cmp,stack-depth,indirect-calls',
    '-fsanitize-coverage-ignorelist=' + meson.current_source_dir() / 'tests/fuzz/unguided.txt',
    language: 'c')
endif

is_windows = host_machine.system() == 'windows'
# What the libraries are built with, and what the programs that use them are.
export_args = []
export_link_args = []
import_args = []
if is_windows
  # The standard's printf, and the calls of Windows 10 from version 1607 on.
  add_project_arguments('-D__USE_MINGW_ANSI_STDIO=1', '-DWIN32_LEAN_AND_MEAN',
    '-D_WIN32_WINNT=0x0A00', '-DNTDDI_VERSION=0x0A000002', language: 'c')
  # Or the DLLs would need one of gcc's beside them.
  add_project_link_arguments(cc.get_supported_link_arguments('-static-libgcc'), language: 'c')
  if get_option('default_library') == 'shared'
    export_args = ['-DTGI_EXPORT']
    import_args = ['-DTG_SHARED']
  else
    # With dllexport in a static library, whatever links it would export its names.
    export_link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'src/exports.map']
  endif
endif

is_compact = get_option('compact') and get_option('optimization') == '3' and not get_option('debug')

public_include = include_directories('include')
private_include = include_directories('include', 'src')

libm = cc.find_library('m', required: false)
jansson = dependency('jansson', version: '>=2.11')
core_dependencies = [libm, jansson, dependency('libxxhash')]

subdir('src')
install_subdir('include/tgraph', install_dir: get_option('includedir'))

# A project that includes this one wants only the libraries.
if meson.is_subproject()
  subdir_done()
endif

if get_option('examples')
  subdir('examples')
endif
cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('tests')
endif
