programs += ['dtype', 'view', 'storage', 'format']
if has_dlpack
  programs += 'dlpack'
endif
