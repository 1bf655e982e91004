programs = [
  'sound',
]
