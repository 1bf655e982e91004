# A folder uses only the folders before it.
core_sources = []
core_parts = []
foreach folder : [
  'base', 'tensor', 'tree', 'graph', 'ops', 'nn', 'compile', 'cpu', 'gpu', 'runtime', 'io',
]
  subdir(folder)
endforeach

# Tests link this archive, since the library hides its internals.
core_objects = static_library('tgraph-objects', core_sources,
  include_directories: private_include,
  dependencies: core_dependencies,
  link_whole: core_parts,
  gnu_symbol_visibility: 'hidden',
  pic: true)
internals_dep = declare_dependency(
  link_with: core_objects,
  include_directories: private_include,
  dependencies: core_dependencies)

libtgraph = library('tgraph',
  link_whole: core_objects,
  dependencies: core_dependencies,
  version: meson.project_version(),
  install: true)
tgraph_dep = declare_dependency(link_with: libtgraph, include_directories: public_include)
meson.override_dependency('tgraph', tgraph_dep)

pkgconfig = import('pkgconfig')
pkgconfig.generate(libtgraph, description: 'Tensor-tree graphs for C programs')

subdir('text')
