"""What several tasks share around a network: labels from logits, and its form for export."""
