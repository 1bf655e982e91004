core_sources += files('activations.c', 'attention.c', 'masks.c', 'match.c', 'norms.c', 'rope.c')
