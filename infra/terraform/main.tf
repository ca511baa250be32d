# A table, an optional bucket and two IAM policies for langgraph-dynamodb.

terraform {
  required_version = ">= 1.6"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.46"
    }
  }
}

locals {
  has_index  = var.index_name != ""
  has_bucket = var.bucket_name != ""
  has_key    = var.kms_key_arn != ""
  folder     = "${var.bucket_prefix}/${var.table_name}/"

  # In days: of the cache's objects, of the saver's, and of the store's.
  lifetimes = distinct([for days in [45, var.object_lifetime_days, var.item_object_lifetime_days] : days if days > 0])
}

resource "aws_dynamodb_table" "this" {
  name                        = var.table_name
  billing_mode                = "PAY_PER_REQUEST"
  hash_key                    = "PK"
  range_key                   = "SK"
  deletion_protection_enabled = var.deletion_protection

  dynamic "attribute" {
    for_each = local.has_index ? ["PK", "SK", "IPK", "ISK"] : ["PK", "SK"]
    content {
      name = attribute.value
      type = "S"
    }
  }

  dynamic "global_secondary_index" {
    for_each = local.has_index ? [var.index_name] : []
    content {
      name            = global_secondary_index.value
      projection_type = "KEYS_ONLY"

      key_schema {
        attribute_name = "IPK"
        key_type       = "HASH"
      }
      key_schema {
        attribute_name = "ISK"
        key_type       = "RANGE"
      }
    }
  }

  # On even without ttl_seconds: tombstones expire too, as does a row that holds only a lease.
  ttl {
    attribute_name = "ttl"
    enabled        = true
  }

  point_in_time_recovery {
    enabled = var.point_in_time_recovery
  }

  server_side_encryption {
    enabled     = local.has_key
    kms_key_arn = local.has_key ? var.kms_key_arn : null
  }
}
