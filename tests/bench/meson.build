executable('bench_gemm', 'gemm.c', dependencies: internals_dep)

if get_option('examples')
  executable('bench_llama', 'llama.c', dependencies: models_dep)
endif
