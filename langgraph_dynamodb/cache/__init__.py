"""LangGraph's cache of the results of nodes and tasks."""
