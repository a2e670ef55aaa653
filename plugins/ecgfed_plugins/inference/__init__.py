"""Taking a trained model away: predicting, scoring on outside data, and exporting."""

NOTICE = "Research software, not a medical device"
