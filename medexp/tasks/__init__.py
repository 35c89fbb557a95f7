"""One folder a task. The runner meets them only through `medexp.task.Task`."""
