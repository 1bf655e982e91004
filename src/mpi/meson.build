mpi = dependency('mpi', language: 'c', required: get_option('mpi'), include_type: 'system')
if not mpi.found()
  tgraph_mpi_dep = dependency('', required: false)
  subdir_done()
endif

libtgraph_mpi = library('tgraph-mpi', 'collectives.c', 'trees.c',
  c_args: export_args,
  link_args: export_link_args,
  dependencies: [tgraph_dep, mpi],
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true)
tgraph_mpi_dep = declare_dependency(link_with: libtgraph_mpi, dependencies: [tgraph_dep, mpi])
meson.override_dependency('tgraph-mpi', tgraph_mpi_dep)

pkgconfig.generate(libtgraph_mpi, description: 'MPI collectives for libtgraph', requires: libtgraph)
