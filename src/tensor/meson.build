core_sources += files('dtype.c', 'format.c', 'mirror.c', 'storage.c', 'tensor.c', 'var.c', 'view.c')
