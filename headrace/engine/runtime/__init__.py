"""How pipeline code runs on one durable orchestration: its scheduler, its steps and its messages."""
