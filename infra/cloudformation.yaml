AWSTemplateFormatVersion: "2010-09-09"
Description: A table, an optional bucket and two IAM policies for langgraph-dynamodb.

Parameters:
  TableName:
    Description: The table_name of the saver and the store.
    Type: String
    Default: checkpoints
    AllowedPattern: "[A-Za-z0-9_.-]{3,255}"
    ConstraintDescription: must be 3 to 255 letters, digits, '_', '-' or '.'
  IndexName:
    Description: The saver's index_name. Empty for no index.
    Type: String
    Default: recent
    AllowedPattern: "([A-Za-z0-9_.-]{3,255})?"
    ConstraintDescription: must be empty, or 3 to 255 letters, digits, '_', '-' or '.'
  BucketName:
    Description: A bucket to create for S3Offload. Empty for no bucket.
    Type: String
    Default: ""
    AllowedPattern: "([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])?"
    ConstraintDescription: must be empty or a bucket's name, without s3:// or a path
  BucketPrefix:
    Description: S3Offload's prefix.
    Type: String
    Default: langgraph
    AllowedPattern: "[A-Za-z0-9_.=-]+(/[A-Za-z0-9_.=-]+)*"
    ConstraintDescription: must be a path like 'apps/agent', with no slash at either end
  ObjectLifetimeDays:
    Description: One and a half times the saver's ttl_seconds, in days, rounded up. 0 without a TTL.
    Type: String  # a Number would admit 1.5 and 045, which no object's tag matches
    Default: "0"
    AllowedPattern: "(0|[1-9][0-9]{0,4})"
    ConstraintDescription: must be a whole number of days, below 100000
  ItemObjectLifetimeDays:
    Description: One and a half times the store's default_ttl, in days, rounded up. 0 without a TTL.
    Type: String
    Default: "0"
    AllowedPattern: "(0|[1-9][0-9]{0,4})"
    ConstraintDescription: must be a whole number of days, below 100000
  VectorIndexName:
    Description: The store's vector_index. Empty for exact search, which needs no index.
    Type: String
    Default: ""
    AllowedPattern: "([A-Za-z0-9_.-]{3,255})?"
    ConstraintDescription: must be empty, or 3 to 255 letters, digits, '_', '-' or '.'
  VectorDimensions:
    Description: The dims of the store's index. Used only with VectorIndexName.
    Type: Number
    Default: 1536
    MinValue: 1
    MaxValue: 4096
  KmsKeyArn:
    Description: Your KMS key for the table and the bucket. Empty for the keys that AWS owns.
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?"
    ConstraintDescription: must be empty or a key's ARN, not an alias
  PointInTimeRecovery:
    Description: Whether DynamoDB keeps 35 days of the table's history.
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  DeletionProtection:
    Description: Whether DynamoDB refuses to delete the table.
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  AllowScan:
    Description: Lets the application scan, for delete_for_runs and for listings without the index.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  BackupBucketName:
    Description: An existing bucket where the operator may keep backups. Empty for none.
    Type: String
    Default: ""
    AllowedPattern: "([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])?"
    ConstraintDescription: must be empty or a bucket's name, without s3:// or a path
  AlarmTopicArn:
    Description: An SNS topic to tell when DynamoDB keeps throttling or failing. Empty for no alarms.
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?"
    ConstraintDescription: must be empty or the ARN of a standard topic

Conditions:
  HasIndex: !Not [!Equals [!Ref IndexName, ""]]
  HasBucket: !Not [!Equals [!Ref BucketName, ""]]
  # A lifetime needs a rule of its own unless the cache's, of 45 days, or an earlier one is the same.
  HasLifetime: !And
    - !Not [!Equals [!Ref ObjectLifetimeDays, "0"]]
    - !Not [!Equals [!Ref ObjectLifetimeDays, "45"]]
  HasItemLifetime: !And
    - !Not [!Equals [!Ref ItemObjectLifetimeDays, "0"]]
    - !Not [!Equals [!Ref ItemObjectLifetimeDays, "45"]]
    - !Not [!Equals [!Ref ItemObjectLifetimeDays, !Ref ObjectLifetimeDays]]
  HasVectors: !Not [!Equals [!Ref VectorIndexName, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasBackups: !Not [!Equals [!Ref BackupBucketName, ""]]
  HasAlarms: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasIndexAlarm: !And
    - !Not [!Equals [!Ref AlarmTopicArn, ""]]
    - !Not [!Equals [!Ref IndexName, ""]]
  MayScan: !Equals [!Ref AllowScan, "true"]

Resources:
  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Ref TableName
      BillingMode: PAY_PER_REQUEST
      KeySchema:
        - {AttributeName: PK, KeyType: HASH}
        - {AttributeName: SK, KeyType: RANGE}
      AttributeDefinitions:
        - {AttributeName: PK, AttributeType: S}
        - {AttributeName: SK, AttributeType: S}
        - !If [HasIndex, {AttributeName: IPK, AttributeType: S}, !Ref AWS::NoValue]
        - !If [HasIndex, {AttributeName: ISK, AttributeType: S}, !Ref AWS::NoValue]
        - !If [HasVectors, {AttributeName: VPK, AttributeType: S}, !Ref AWS::NoValue]
        - !If [HasVectors, {AttributeName: VN1, AttributeType: S}, !Ref AWS::NoValue]
        - !If [HasVectors, {AttributeName: VN2, AttributeType: S}, !Ref AWS::NoValue]
        - !If [HasVectors, {AttributeName: VN3, AttributeType: S}, !Ref AWS::NoValue]
        - !If [HasVectors, {AttributeName: VN4, AttributeType: S}, !Ref AWS::NoValue]
      GlobalSecondaryIndexes: !If
        - HasIndex
        - - IndexName: !Ref IndexName
            KeySchema:
              - {AttributeName: IPK, KeyType: HASH}
              - {AttributeName: ISK, KeyType: RANGE}
            Projection: {ProjectionType: KEYS_ONLY}
        - !Ref AWS::NoValue
      VectorIndexes: !If
        - HasVectors
        - - IndexName: !Ref VectorIndexName
            VectorAttribute: {AttributeName: embedding}
            SearchSchema:
              - {AttributeName: VPK, SearchSchemaElementType: HASH}
              - {AttributeName: VN1, SearchSchemaElementType: INLINE_FILTER}
              - {AttributeName: VN2, SearchSchemaElementType: INLINE_FILTER}
              - {AttributeName: VN3, SearchSchemaElementType: INLINE_FILTER}
              - {AttributeName: VN4, SearchSchemaElementType: INLINE_FILTER}
            Projection: {ProjectionType: KEYS_ONLY}
            Dimensions: !Ref VectorDimensions
            DistanceFunction: COSINE
        - !Ref AWS::NoValue
      # On even without ttl_seconds: tombstones expire too, as does a row that holds only a lease.
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification:
        PointInTimeRecoveryEnabled: !Ref PointInTimeRecovery
      DeletionProtectionEnabled: !Ref DeletionProtection
      SSESpecification: !If
        - HasKey
        - {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}
        - !Ref AWS::NoValue

  # Not versioned: old versions would outlive delete_thread and the TTL.
  Bucket:
    Type: AWS::S3::Bucket
    Condition: HasBucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Ref BucketName
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKey
            - BucketKeyEnabled: true
              ServerSideEncryptionByDefault:
                SSEAlgorithm: aws:kms
                KMSMasterKeyID: !Ref KmsKeyArn
            - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      LifecycleConfiguration:
        Rules:
          - Id: langgraph-dynamodb-45d
            Status: Enabled
            Prefix: !Sub ${BucketPrefix}/${TableName}/
            TagFilters: [{Key: langgraph-dynamodb-days, Value: "45"}]
            ExpirationInDays: 45
          - !If
            - HasLifetime
            - Id: !Sub langgraph-dynamodb-${ObjectLifetimeDays}d
              Status: Enabled
              Prefix: !Sub ${BucketPrefix}/${TableName}/
              TagFilters: [{Key: langgraph-dynamodb-days, Value: !Ref ObjectLifetimeDays}]
              ExpirationInDays: !Ref ObjectLifetimeDays
            - !Ref AWS::NoValue
          - !If
            - HasItemLifetime
            - Id: !Sub langgraph-dynamodb-${ItemObjectLifetimeDays}d
              Status: Enabled
              Prefix: !Sub ${BucketPrefix}/${TableName}/
              TagFilters: [{Key: langgraph-dynamodb-days, Value: !Ref ItemObjectLifetimeDays}]
              ExpirationInDays: !Ref ItemObjectLifetimeDays
            - !Ref AWS::NoValue

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: HasBucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition: {Bool: {aws:SecureTransport: "false"}}

  # CloudFormation has no YAML aliases, so the operator's policy repeats the application's.
  ApplicationPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Runs graphs with langgraph-dynamodb.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Rows
            Effect: Allow
            Action:
              - dynamodb:BatchGetItem
              - dynamodb:BatchWriteItem
              - dynamodb:ConditionCheckItem
              - dynamodb:DeleteItem
              - dynamodb:GetItem
              - dynamodb:PutItem
              - dynamodb:Query
              - dynamodb:UpdateItem
            Resource: !GetAtt Table.Arn
          - !If
            - MayScan
            - Sid: Scan
              Effect: Allow
              Action: dynamodb:Scan
              Resource: !GetAtt Table.Arn
            - !Ref AWS::NoValue
          - !If
            - HasIndex
            - Sid: Index
              Effect: Allow
              Action: dynamodb:Query
              Resource: !Sub ${Table.Arn}/index/${IndexName}
            - !Ref AWS::NoValue
          - !If
            - HasVectors
            - Sid: Vectors
              Effect: Allow
              Action: dynamodb:SearchVectors
              Resource: !Sub ${Table.Arn}/index/${VectorIndexName}
            - !Ref AWS::NoValue
          - !If
            - HasBucket
            - Sid: Objects
              Effect: Allow
              Action: [s3:DeleteObject, s3:GetObject, s3:PutObject, s3:PutObjectTagging]
              Resource: !Sub ${Bucket.Arn}/${BucketPrefix}/${TableName}/*
            - !Ref AWS::NoValue
          - !If
            - HasBucket
            - Sid: Listing
              Effect: Allow
              Action: [s3:GetLifecycleConfiguration, s3:ListBucket]
              Resource: !GetAtt Bucket.Arn
            - !Ref AWS::NoValue
          - !If
            - HasKey
            - Sid: Key
              Effect: Allow
              Action: !If [HasBucket, [kms:Decrypt, kms:GenerateDataKey], kms:Decrypt]
              Resource: !Ref KmsKeyArn
              Condition:
                StringLike: {kms:ViaService: [dynamodb.*.amazonaws.com, s3.*.amazonaws.com]}
            - !Ref AWS::NoValue

  OperatorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Runs every method and command of langgraph-dynamodb.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Rows
            Effect: Allow
            Action:
              - dynamodb:BatchGetItem
              - dynamodb:BatchWriteItem
              - dynamodb:ConditionCheckItem
              - dynamodb:DeleteItem
              - dynamodb:GetItem
              - dynamodb:PutItem
              - dynamodb:Query
              - dynamodb:UpdateItem
            Resource: !GetAtt Table.Arn
          - Sid: Scan
            Effect: Allow
            Action: dynamodb:Scan
            Resource: !GetAtt Table.Arn
          - !If
            - HasIndex
            - Sid: Index
              Effect: Allow
              Action: dynamodb:Query
              Resource: !Sub ${Table.Arn}/index/${IndexName}
            - !Ref AWS::NoValue
          - !If
            - HasVectors
            - Sid: Vectors
              Effect: Allow
              Action: dynamodb:SearchVectors
              Resource: !Sub ${Table.Arn}/index/${VectorIndexName}
            - !Ref AWS::NoValue
          - !If
            - HasBucket
            - Sid: Objects
              Effect: Allow
              Action: [s3:DeleteObject, s3:GetObject, s3:PutObject, s3:PutObjectTagging]
              Resource: !Sub ${Bucket.Arn}/${BucketPrefix}/${TableName}/*
            - !Ref AWS::NoValue
          - !If
            - HasBucket
            - Sid: Listing
              Effect: Allow
              Action: [s3:GetLifecycleConfiguration, s3:ListBucket]
              Resource: !GetAtt Bucket.Arn
            - !Ref AWS::NoValue
          - !If
            - HasKey
            - Sid: Key
              Effect: Allow
              Action: !If [HasBucket, [kms:Decrypt, kms:GenerateDataKey], kms:Decrypt]
              Resource: !Ref KmsKeyArn
              Condition:
                StringLike: {kms:ViaService: [dynamodb.*.amazonaws.com, s3.*.amazonaws.com]}
            - !Ref AWS::NoValue
          - Sid: TableSetup
            Effect: Allow
            Action:
              - dynamodb:CreateTable
              - dynamodb:DescribeTable
              - dynamodb:DescribeTimeToLive
              - dynamodb:UpdateTable
              - dynamodb:UpdateTimeToLive
            Resource: !GetAtt Table.Arn
          - !If
            - HasBucket
            - Sid: BucketSetup
              Effect: Allow
              Action: s3:PutLifecycleConfiguration
              Resource: !GetAtt Bucket.Arn
            - !Ref AWS::NoValue
          - !If
            - HasBackups
            - Sid: BackupObjects
              Effect: Allow
              Action: [s3:DeleteObject, s3:GetObject, s3:PutObject]
              Resource: !Sub arn:${AWS::Partition}:s3:::${BackupBucketName}/*
            - !Ref AWS::NoValue
          - !If
            - HasBackups
            - Sid: BackupListing
              Effect: Allow
              Action: s3:ListBucket
              Resource: !Sub arn:${AWS::Partition}:s3:::${BackupBucketName}
            - !Ref AWS::NoValue

  # Requests are retried, so one bad minute harms nobody. Each alarm needs three in five.
  ReadThrottles:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmName: !Sub ${Table}-read-throttles
      AlarmDescription: DynamoDB keeps throttling reads of the table.
      Namespace: AWS/DynamoDB
      MetricName: ReadThrottleEvents
      Dimensions:
        - {Name: TableName, Value: !Ref Table}
      Statistic: Sum
      Period: 60
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      DatapointsToAlarm: 3
      EvaluationPeriods: 5
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopicArn]
      OKActions: [!Ref AlarmTopicArn]

  WriteThrottles:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmName: !Sub ${Table}-write-throttles
      AlarmDescription: DynamoDB keeps throttling writes to the table.
      Namespace: AWS/DynamoDB
      MetricName: WriteThrottleEvents
      Dimensions:
        - {Name: TableName, Value: !Ref Table}
      Statistic: Sum
      Period: 60
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      DatapointsToAlarm: 3
      EvaluationPeriods: 5
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopicArn]
      OKActions: [!Ref AlarmTopicArn]

  IndexThrottles:
    Type: AWS::CloudWatch::Alarm
    Condition: HasIndexAlarm
    Properties:
      AlarmName: !Sub ${Table}-index-throttles
      AlarmDescription: DynamoDB keeps throttling writes to the index.
      Namespace: AWS/DynamoDB
      MetricName: WriteThrottleEvents
      Dimensions:
        - {Name: TableName, Value: !Ref Table}
        - {Name: GlobalSecondaryIndexName, Value: !Ref IndexName}
      Statistic: Sum
      Period: 60
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      DatapointsToAlarm: 3
      EvaluationPeriods: 5
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopicArn]
      OKActions: [!Ref AlarmTopicArn]

  # DynamoDB counts its own errors for each operation, and not for a whole table.
  SystemErrors:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmName: !Sub ${Table}-system-errors
      AlarmDescription: DynamoDB keeps failing requests with errors of its own.
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      DatapointsToAlarm: 3
      EvaluationPeriods: 5
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopicArn]
      OKActions: [!Ref AlarmTopicArn]
      Metrics:
        - {Id: errors, Expression: "SUM(FILL(METRICS(), 0))", ReturnData: true}
        - Id: batchgetitem
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/DynamoDB
              MetricName: SystemErrors
              Dimensions: [{Name: TableName, Value: !Ref Table}, {Name: Operation, Value: BatchGetItem}]
        - Id: batchwriteitem
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/DynamoDB
              MetricName: SystemErrors
              Dimensions: [{Name: TableName, Value: !Ref Table}, {Name: Operation, Value: BatchWriteItem}]
        - Id: deleteitem
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/DynamoDB
              MetricName: SystemErrors
              Dimensions: [{Name: TableName, Value: !Ref Table}, {Name: Operation, Value: DeleteItem}]
        - Id: getitem
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/DynamoDB
              MetricName: SystemErrors
              Dimensions: [{Name: TableName, Value: !Ref Table}, {Name: Operation, Value: GetItem}]
        - Id: putitem
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/DynamoDB
              MetricName: SystemErrors
              Dimensions: [{Name: TableName, Value: !Ref Table}, {Name: Operation, Value: PutItem}]
        - Id: query
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/DynamoDB
              MetricName: SystemErrors
              Dimensions: [{Name: TableName, Value: !Ref Table}, {Name: Operation, Value: Query}]
        - Id: transactwriteitems
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/DynamoDB
              MetricName: SystemErrors
              Dimensions: [{Name: TableName, Value: !Ref Table}, {Name: Operation, Value: TransactWriteItems}]
        - Id: updateitem
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/DynamoDB
              MetricName: SystemErrors
              Dimensions: [{Name: TableName, Value: !Ref Table}, {Name: Operation, Value: UpdateItem}]

Outputs:
  TableArn:
    Description: The table, for policies and alarms of your own.
    Value: !GetAtt Table.Arn
  ApplicationPolicyArn:
    Description: Attach this to the role that runs graphs.
    Value: !Ref ApplicationPolicy
  OperatorPolicyArn:
    Description: Attach this to the role that runs the command line.
    Value: !Ref OperatorPolicy
