AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Payments that wait for approval. Deploy infra/cloudformation.yaml first.

Parameters:
  ApplicationPolicyArn:
    Description: The output of that name from infra/cloudformation.yaml.
    Type: String
  TableName:
    Description: As in that stack.
    Type: String
    Default: checkpoints
  IndexName:
    Description: As in that stack.
    Type: String
    Default: recent
  AlarmTopicArn:
    Description: An SNS topic to tell when a stalled payment cannot be finished. Empty for no alarm.
    Type: String
    Default: ""

Conditions:
  HasAlarm: !Not [!Equals [!Ref AlarmTopicArn, ""]]

Globals:
  Function:
    # `make lambda` builds the functions' folder, for this runtime and architecture.
    Runtime: python3.13
    Architectures: [x86_64]
    MemorySize: 1024
    Environment:
      Variables:
        CHECKPOINT_TABLE: !Ref TableName
        CHECKPOINT_INDEX: !Ref IndexName

Resources:
  # Callers sign their requests with AWS credentials that are allowed execute-api:Invoke.
  Api:
    Type: AWS::Serverless::HttpApi
    Properties:
      Auth: {EnableIamAuthorizer: true, DefaultAuthorizer: AWS_IAM}

  Function:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: ../../dist/lambda
      Handler: handler.handler
      Timeout: 29  # the API gives up after 30 seconds
      Policies: [!Ref ApplicationPolicyArn]
      Events:
        Start:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: POST, Path: /payments}
        Inbox:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: GET, Path: /inbox}
        Decide:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: POST, Path: /decisions}

  # Finishes the payments whose invocation died or timed out.
  Recovery:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: ../../dist/lambda
      Handler: handler.resume_stalled
      Timeout: 120
      Policies: [!Ref ApplicationPolicyArn]
      EventInvokeConfig: {MaximumRetryAttempts: 0}  # the schedule repeats it
      Events:
        EachMinute:
          Type: Schedule
          Properties: {Schedule: rate(1 minute)}

  UnfinishedPayments:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarm
    Properties:
      AlarmDescription: A stalled payment could not be finished. The function's log names it.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref Recovery}
      Statistic: Sum
      Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopicArn]

Outputs:
  Url:
    Description: Where the three routes are served.
    Value: !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}
