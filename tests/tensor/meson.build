programs += ['dtype', 'view', 'storage', 'format']
