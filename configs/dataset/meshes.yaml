# Stress: your own finite-element results, from cases.csv and a cartilage mesh
root: null
subject_column: null # the manifest column that identifies the subject; null detects it
cartilage: null # the mesh's path from root; null is the file named cartilage
field: null # the stress field in mesh files; null is their only field
force_unit: N # the unit of the forces
stress_unit: MPa # the unit of the stresses
phantom: null
