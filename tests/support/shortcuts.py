"""Spares moto and botocore work that they repeat for every request or client.

Their answers stay the same.
"""

import gc
from collections import deque
from functools import cache

from botocore import regions, session, useragent
from botocore.auth import SigV4Auth
from botocore.client import ClientCreator
from botocore.hooks import EventAliaser
from moto import backends
from moto.core import responses
from moto.core.base_backend import BackendDict
from moto.dynamodb.comparisons import ConditionExpressionParser
from moto.dynamodb.models import utilities
from moto.dynamodb.models.dynamo_type import DynamoType, Item


def take():
    modules = list(backends.list_of_moto_modules())
    backends.list_of_moto_modules = lambda: modules
    responses.method_names_from_class = cache(responses.method_names_from_class)
    BackendDict.__missing__ = _new_account
    BackendDict.__getitem__ = dict.__getitem__
    _parse_each_condition_once()
    _weigh_each_row_once()
    _reply_with_plain_values_as_they_are()

    session.create_loader = cache(session.create_loader)  # so all sessions share the models
    EventAliaser._alias_event_name = staticmethod(cache(EventAliaser(None)._alias_event_name))
    useragent.sanitize_user_agent_string_component = cache(
        useragent.sanitize_user_agent_string_component
    )
    _once_for_each(lambda _, *service: service, ClientCreator, "_load_service_model")
    _once_for_each(lambda _, *operation: operation, ClientCreator, "_create_api_method")
    _once_for_each(lambda ruleset_data, **_: id(ruleset_data), regions, "EndpointProvider")

    # botocore's models make a heap that is slow to collect.
    gc.set_threshold(50_000)


def skip_signing():
    """moto reads only the region and the service in a signature. On MiniStack, all is signed."""
    SigV4Auth.canonical_request = lambda self, request: ""
    SigV4Auth.signature = lambda self, text, request: "0" * 64
    SigV4Auth.headers_to_sign = lambda self, request: {"host": ""}


def _new_account(backends, account):
    """moto would list all accounts at each use of one, and each test has its own."""
    backends._create_account_specific_backend(account)
    return dict.__getitem__(backends, account)


def _parse_each_condition_once():
    """moto parses a transaction's conditions three times, and tests repeat a few dozen texts."""
    parser = ConditionExpressionParser
    _lex, parse, tokens, recent = parser._lex_condition_expression, parser.parse, {}, {}

    def lex(self):
        if (text := self.condition_expression) not in tokens:
            tokens[text] = _lex(self)
        return deque(tokens[text])

    def parse_once(self):
        text = self.condition_expression
        key = repr((text, self.expression_attribute_names, self.expression_attribute_values))
        if key not in recent:
            if len(recent) > 1000:
                recent.clear()
            recent[key] = parse(self), self.expr_attr_names_found, self.expr_attr_values_found
        condition, names_found, values_found = recent[key]
        self.expr_attr_names_found, self.expr_attr_values_found = [*names_found], [*values_found]
        return condition

    parser._lex_condition_expression, parser.parse = lex, parse_once


def _weigh_each_row_once():
    """moto would weigh a new row again for each of its attributes."""
    begin = Item.__init__

    def init(self, hash_key, range_key, attrs):
        begin(self, hash_key, range_key, {})
        dict.update(self.attrs, {name: DynamoType(value) for name, value in attrs.items()})
        if self.size() > 300_000:  # near the limit, moto decides
            begin(self, hash_key, range_key, attrs)

    Item.__init__ = init


def _reply_with_plain_values_as_they_are():
    """moto's conversion runs an import statement for each value in a reply."""
    convert = utilities.dynamo_to_dict

    def to_dict(value):
        if type(value) is DynamoType and value.type in ("S", "N"):
            return {value.type: value.value}
        if type(value) is dict:
            return {name: to_dict(inner) for name, inner in value.items()}
        return value if type(value) is str else convert(value)

    utilities.dynamo_to_dict = to_dict


def _once_for_each(key_of, owner, name):
    """Makes `owner.name` reuse its result when `key_of` its arguments has been seen before."""
    function, seen = getattr(owner, name), {}

    def remembering(*arguments, **options):
        if (key := key_of(*arguments, **options)) not in seen:
            seen[key] = function(*arguments, **options), arguments, options
        return seen[key][0]

    setattr(owner, name, remembering)
