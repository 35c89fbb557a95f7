_target_: toy_task.constant
bias: 0.0
fault: null
