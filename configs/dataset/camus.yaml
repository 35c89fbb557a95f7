# Echo: CAMUS as released, or your own clips named like it. A phantom without dataset.root
root: null
subject_column: null # the manifest column that identifies the subject; null detects it
spacing_mm: null # one number, or [x, y], in place of the files' own
sequences: true # false reads only the ED and ES frames
phantom:
  _target_: medexp.tasks.echo.phantom.files.write
  patients: ${budgets.${budget}.phantom_hearts}
  size: ${budgets.${budget}.phantom_size}
  seed: 0
