_target_: toy_task.constant
bias: 1.0
fault: null
