core_sources += files(
  'arithmetic.c', 'attention.c', 'common.c', 'create.c', 'cross_entropy.c', 'einsum.c', 'elementwise.c', 'index.c',
  'matmul.c', 'normalize.c', 'random.c', 'reduce.c', 'registry.c', 'rope.c', 'shape.c', 'slice.c',
  'sort.c', 'weight.c')
