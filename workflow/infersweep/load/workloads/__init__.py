"""What a load sends, and when. `workload.Workload` is the way in; `checks` serves planning."""
