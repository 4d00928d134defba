"""`uqstudy monitor`: whether an export still holds on a new file."""
