mpirun = find_program('mpirun', required: false)
if not (tgraph_mpi_dep.found() and mpirun.found())
  test('collectives', find_program('sh'), args: ['-c', 'exit 77'], suite: 'mpi')
  subdir_done()
endif

# Open MPI stays on this host, runs in any container, and leaks on purpose.
mpi_env = {
  'OMPI_ALLOW_RUN_AS_ROOT': '1',
  'OMPI_ALLOW_RUN_AS_ROOT_CONFIRM': '1',
  'OMPI_MCA_btl': 'self,vader',
  'OMPI_MCA_btl_vader_single_copy_mechanism': 'none',
  'OMPI_MCA_oob_tcp_if_include': 'lo',
  'OMPI_MCA_plm': 'isolated',
  'OMPI_MCA_pml': 'ob1',
  'OMPI_MCA_rmaps_base_oversubscribe': '1',
  'ASAN_OPTIONS': 'detect_leaks=0',
}
collectives = executable('test_collectives', 'test_collectives.c',
  dependencies: [tgraph_mpi_dep, support_dep])
test('collectives', mpirun, args: ['-n', '2', collectives],
  env: mpi_env, suite: 'mpi', timeout: 300, is_parallel: false)
if get_option('examples')
  test('data_parallel', find_program('same_losses'), args: [mpirun.full_path(), data_parallel],
    env: mpi_env, suite: 'mpi', timeout: 300, is_parallel: false)
endif
