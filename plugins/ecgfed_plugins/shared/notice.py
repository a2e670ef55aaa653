"""What every answer and exported model carries."""

NOTICE = "Research software, not a medical device"
