"""`train`, `finetune` and `grid`: planning trainings, and the tasks that run on workers."""
