# A release build is compact, since -O3 makes most code far larger and no faster. This gives the
# optimization of a file or else of its folder, and the rest get -Os.
compact_levels = {
  'base': '2', 'cpu': '2', 'gpu': '2', 'runtime': '2', 'tensor': '2',
  # Conversions, which -O2 alone does not vectorize.
  'tensor/format_encode': 'vectorized',
  # Work that is done once, or that waits for the system or a GPU.
  'base/cache': 's', 'base/cores': 's', 'base/file': 's', 'base/json': 's', 'base/library': 's',
  'base/read': 's', 'base/replacement': 's', 'base/signals': 's', 'base/write': 's',
  'runtime/device': 's', 'runtime/eval': 's', 'runtime/plan': 's', 'runtime/remote': 's',
  'runtime/plan_cache': 's', 'runtime/runner': 's', 'runtime/stream_outputs': 's',
  'tensor/dlpack': 's', 'tensor/tensor': 's',
  'base/arena': 's', 'base/error': 's', 'base/heap': 's', 'base/writer': 's', 'tensor/storage': 's',
  # Kernels whose loops are elsewhere.
  'cpu/attention_backward': 's', 'cpu/backward': 's', 'cpu/transposed': 's', 'cpu/update': 's',
  'cpu/choose': 's', 'cpu/gathered': 's', 'cpu/packed': 's', 'cpu/wide': 's',
  'cpu/lines': 's', 'cpu/long_sums': 's', 'cpu/weight': 's',
  'cpu/blend': 's', 'cpu/index': 's', 'cpu/random': 's', 'cpu/reduce': 's',
  # What surrounds the loops of convolution.
  'cpu/depthwise': 's', 'cpu/epilogues': 's', 'cpu/filters': 's', 'cpu/held_filters': 's',
  'cpu/forward': 's', 'cpu/planes': 's', 'cpu/weight_gradient': 's', 'cpu/windows': 's',
  'cpu/sweep': 's',
  # The walk.
  'tree/node': '2', 'tree/part': '2', 'tree/visit': '2',
  # Reference kernels that run for want of tuned ones.
  'ops/picks': '2', 'ops/ranking': '2',
  # Short loops, and what starts them.
  'cpu/fold': 'lean', 'cpu/formula': 'lean', 'cpu/map': 'lean', 'cpu/mixed': 'lean',
  'cpu/cpu': 'lean', 'cpu/rows': 'lean', 'cpu/scan': 'lean', 'tensor/convert': 'lean',
  'tensor/draw': 'lean',
}
level_options = {'s': [], '2': [], 'lean': [], 'vectorized': []}
level_args = level_options
core_args = export_args
core_link_args = export_link_args
if is_compact
  level_options = {
    's': ['optimization=s'], '2': ['optimization=2'], 'lean': ['optimization=2'],
    'vectorized': ['optimization=2'],
  }
  # Clang's -Oz is far slower than its -Os, and its -O2 vectorizes.
  if cc.get_id() == 'gcc'
    level_args = {
      's': cc.get_supported_arguments('-Oz', '-fno-caller-saves',
        # These passes make such code larger, most of all by splitting structs.
        '-fno-optimize-sibling-calls', '-fno-expensive-optimizations', '-fno-schedule-insns2',
        '--param=sra-max-propagations=0', '--param=loop-invariant-max-bbs-in-loop=0'),
      '2': ['-falign-functions=1', '-falign-jumps=1'],
      'lean': [
        '-falign-functions=1', '-falign-jumps=1', '-falign-loops=1', '-fno-jump-tables',
        '-freorder-blocks-algorithm=simple', '-fno-thread-jumps', '-fno-tree-pre',
        '-fno-inline-functions', '-fno-inline-small-functions', '-fno-caller-saves',
        '-fno-reorder-blocks-and-partition',
      ],
      'vectorized': ['-ftree-vectorize', '-fvect-cost-model=dynamic', '-funswitch-loops'],
    }
  endif
endif
# Windows needs unwind tables in every function.
if is_compact and not is_windows
  core_args += cc.get_supported_arguments(
    '-fno-asynchronous-unwind-tables', '-fno-unwind-tables', '-fno-semantic-interposition',
    '-ffunction-sections', '-fdata-sections', '-malign-data=abi')
  core_link_args = cc.get_supported_link_arguments('-Wl,--gc-sections', '-Wl,-Bsymbolic-functions')
  # A smaller hash table of symbols than at Meson's -O1, and less padding between data.
  if cc.get_linker_id() == 'ld.bfd'
    core_link_args += ['-Wl,-O0', '-Wl,--sort-section=alignment']
  endif
  # A linker may take this although the C library cannot load the result.
  if cc.compiles('''#include <features.h>
                    _Static_assert(__GLIBC_PREREQ(2, 36), "");''', name: 'glibc 2.36')
    core_link_args += cc.get_supported_link_arguments('-Wl,-z,pack-relative-relocs')
  endif
endif

# A folder uses only the folders before it, and lists its files in `core_sources`.
fs = import('fs')
sources_at = {'s': [], '2': [], 'lean': [], 'vectorized': []}
core_parts = []
foreach folder : [
  'base', 'tensor', 'tree', 'graph', 'ops', 'transform', 'compile', 'cpu', 'gpu', 'runtime', 'io',
  'nn', 'onnx', 'pipeline',
]
  core_sources = []
  subdir(folder)
  foreach source : core_sources
    level = compact_levels.get(folder / fs.stem(source), compact_levels.get(folder, 's'))
    sources_at += {level: sources_at[level] + source}
  endforeach
endforeach
core_sources = sources_at['2']

foreach name, level : {'small': 's', 'lean': 'lean', 'vectorized': 'vectorized'}
  core_parts += static_library('tgraph-' + name, sources_at[level],
    c_args: [core_args, level_args[level]],
    override_options: level_options[level],
    include_directories: private_include,
    dependencies: core_dependencies,
    gnu_symbol_visibility: 'hidden',
    pic: true)
endforeach

# Tests link this archive, since the library hides its internals.
core_objects = static_library('tgraph-objects', core_sources,
  c_args: [core_args, level_args['2']],
  override_options: level_options['2'],
  include_directories: private_include,
  dependencies: core_dependencies,
  link_whole: core_parts,
  gnu_symbol_visibility: 'hidden',
  pic: true)
# Whole, so that a test which links the examples too runs one copy of the library.
internals_dep = declare_dependency(
  link_whole: core_objects,
  compile_args: export_args,
  include_directories: private_include,
  dependencies: core_dependencies)

libtgraph = library('tgraph',
  link_whole: core_objects,
  link_args: core_link_args,
  dependencies: core_dependencies,
  version: meson.project_version(),
  install: true)
tgraph_dep = declare_dependency(
  link_with: libtgraph, compile_args: import_args, include_directories: public_include)
meson.override_dependency('tgraph', tgraph_dep)

pkgconfig = import('pkgconfig')
pkgconfig.generate(libtgraph, description: 'Tensor-tree graphs for C programs',
  extra_cflags: import_args)

subdir('text')
subdir('mpi')
subdir('cli')
