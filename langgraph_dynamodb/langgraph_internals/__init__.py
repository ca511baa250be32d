"""All that rests on LangGraph's private names.

A name that is missing never breaks the import of the package. Each module says what happens
instead, and `tests/langgraph_internals` has a test for each name.
"""
