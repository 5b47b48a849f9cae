"""HTTP between Tidegate's programs: serving it, signing it, and calling addresses that strangers chose."""
