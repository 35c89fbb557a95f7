# The paper's own protocol, by case. It leaks where a subject has several cases, and the run says so
defaults:
  - subject
  - _self_

unit: case
test_by_subject: ${paper.test_by_subject}
test_fraction: ${paper.test_fraction}
