"""What users stored with earlier releases, brought to today's form as it is loaded."""
